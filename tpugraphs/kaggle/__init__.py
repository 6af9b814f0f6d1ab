"""Submissions for the Kaggle competition "Google - Fast or Slow? Predict AI Model Runtime".

A submission is a CSV file with one row for each test graph, which lists the graph's configs from fastest to slowest.
Read `submit.py` first.

- `submit.py`: `write_submission`, which ranks every graph of a split.
- `score.py`: checks a submission against the graphs, and scores it where they have labels.
- `blend.py`: `blend`, which averages the ranks of several submissions.
- `submission_csv.py`: reads and writes the file, and names the mistakes that spreadsheets make.
- `compete/`: the whole pipeline from download to checked submission, within a time budget.
"""
