"""What a request passes on its way to a route, and the parameters that routes share."""
