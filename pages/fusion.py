"""What did the compiler fuse, what not, why, and when does it compile again?"""
