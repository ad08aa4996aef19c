"""Brackets on the least risk, on a risk's range and on a margin."""
