"""TenIPS (Yang, Ding, Wu and Udell, AISTATS 2021). Run ``python -m reproductions.tenips`` from the project's root."""
