"""Put finished wheels and images where their users fetch them."""
