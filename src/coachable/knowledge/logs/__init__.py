"""Reading CSV logs of states and actions."""
