"""Followers, projections and systems: run their real code over a leader's ordered log, on scratch stores.

It does not check how far a follower has tracked its leader, nor what a policy sends to other services.
"""
