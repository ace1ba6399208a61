"""What a person sees. Views read evidence and decide nothing."""
