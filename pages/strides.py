"""How does this tensor lie in memory, and where does my model copy without saying so?"""
