"""What a gang's member needs: an address, a tracker and frameworks' variables. It may import `supervisor`."""
