"""Starting and stopping a server, and the processes that `fairgrant up` runs beside it."""
