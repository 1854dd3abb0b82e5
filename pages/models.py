"""How do I analyse my own model, and will it fit?"""
