"""Log files: JSON Lines, a JSON array or a msgpack stream, each also gzipped.

Not checked: the fields of a record other than its stream, seq, name and payload. They reach
neither the subject nor the log digest, and reports list them.
"""
