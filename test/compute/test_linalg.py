import numpy as np
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from surgical_task_ros.compute.linalg import Pca, fit_linear_discriminants

rng = np.random.default_rng(0)


def test_pca_matches_scikit_learn_by_component_count_and_variance_fraction():
    rows = 5 + rng.normal(size=(500, 20)) * np.geomspace(1, 0.1, 20)
    for pca, reference in ((Pca.fit(rows, 3), PCA(3)), (Pca.fit(rows, 32, 0.9), PCA(0.9))):
        np.testing.assert_allclose(abs(pca(rows)), abs(reference.fit_transform(rows)), atol=1e-6)


def test_linear_discriminants_match_scikit_learn():
    classes = np.arange(300) % 3
    rows = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4)) + np.eye(4)[classes]
    weights, biases = fit_linear_discriminants(rows, rows.T @ rows, np.eye(3)[classes], 0)
    expected = LinearDiscriminantAnalysis("lsqr").fit(rows, classes).predict_proba(rows)
    np.testing.assert_allclose(softmax(rows @ weights + biases, axis=1), expected, atol=1e-6)
