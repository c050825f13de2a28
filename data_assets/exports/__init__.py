"""Writing a store out in the formats that other trainers read."""
