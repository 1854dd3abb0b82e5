"""What a report says, and the HTML that holds it."""
