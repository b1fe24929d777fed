"""Programs that make their own requests. Import its names from `fairgrant.drivers`."""
