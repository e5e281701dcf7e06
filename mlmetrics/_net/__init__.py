"""HTTP for sinks and readers: credentials, one kept-alive connection, and real deadlines."""
