"""Did it say the words, and how do runs compare?"""
