"""The Markdown pages of a leaderboard and of a kept model, with their figures."""
