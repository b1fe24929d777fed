"""`simulate` and `whatif`. It may import `shared` and the simulator."""
