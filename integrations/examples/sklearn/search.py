"""A grid search on scikit-learn's digits. Run it, then `mlmetrics compare --over fold`."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from mlmetrics.adapters.sklearn import log_search

images, labels = load_digits(return_X_y=True)
search = GridSearchCV(SVC(), {"C": [0.1, 10], "gamma": [0.001, 0.0001]}, scoring="accuracy")
search.fit(images[:600], labels[:600])
log_search(search, "digits")
print(search.best_params_)
