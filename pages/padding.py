"""What does padding cost and save, and which buckets suit my traffic?"""
