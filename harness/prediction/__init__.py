"""Uses a kept model: feeds samples to a worker that holds its members, and writes what they predict."""
