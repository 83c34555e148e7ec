"""How long do jobs take, and how does the service bear load?"""
