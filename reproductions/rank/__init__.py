"""The figures of "Rank Determination for Low-Rank Data Completion" (Ashraphijuo, Wang and Aggarwal, 2017)."""
