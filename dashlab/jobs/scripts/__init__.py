"""What a job needs when it runs a user's script: its zip unpacked, and files from Hugging Face inside the sandbox."""
