"""The Kaggle competition: writing, checking and blending submissions, and `compete`."""
