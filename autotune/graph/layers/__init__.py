"""These functions build the nodes of network layers, for the converters of every importer."""
