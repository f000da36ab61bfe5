"""From the traffic and the notes of a recording to the files of a lock, for each kind of file."""
