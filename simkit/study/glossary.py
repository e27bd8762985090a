"""The definitions of the terms that study reports use."""

from collections.abc import Iterable

from simkit.utils.validation import validate_choice

GLOSSARY = {
    ".632 bootstrap": "A mix of the leave-one-out bootstrap (0.632) and the training error (0.368). "
    "The .632+ version lowers the weight of the training error when the model overfits.",
    "AIC": "Akaike's information criterion: the training error plus a penalty that is proportional to the "
    "number of parameters. It needs no held-out rows.",
    "AUC": "The area under the ROC curve: the probability that a model scores a random positive row above a "
    "random negative one. Guessing gives 0.5, and a perfect model 1.",
    "audit": "A test for leakage. It reruns a procedure on altered data, on which an honest procedure cannot "
    "beat a known score.",
    "bias": "The mean of an estimate minus the true risk, over many datasets. A negative bias makes a model "
    "look better than it is.",
    "BIC": "The Bayesian information criterion: like AIC, but its penalty for each parameter grows with the "
    "logarithm of the number of rows, so it prefers smaller models.",
    "bootstrap": "Fitting a model to many resamples, each drawn with replacement from the dataset. The "
    "leave-one-out bootstrap scores each fit on the rows that its resample omits.",
    "confidence interval": "A range, computed from the data, that should contain the true value in a stated "
    "percentage of datasets, called its nominal level.",
    "correlation": "A number from -1 to 1 that says how closely two quantities rise and fall together. At 0 "
    "they have no linear relation.",
    "coverage": "The proportion of datasets in which a confidence interval contains the true value.",
    "cross-validation": "CV, or k-fold CV: split the rows into k folds, score each fold with a model fitted "
    "to the other folds, and average the scores.",
    "early stopping": "Ending an iterative fit before it converges, which limits how closely it fits noise.",
    "estimator": "A method that estimates the true risk from one dataset, such as cross-validation.",
    "expected risk": "The mean of the true risk over all training sets of one size. It describes the "
    "learner, and not one fitted model.",
    "false positive rate": "The proportion of cases without an effect in which a test reports one.",
    "fold": "One of the k parts into which cross-validation splits the rows.",
    "holdout": "Fitting a model to some of the rows and scoring it on the others, the validation set.",
    "i.i.d.": "Independent and identically distributed: each row is a separate draw from one distribution.",
    "in-sample error": "The error of a fitted model on the training inputs, with newly drawn labels.",
    "leakage": "Any use of the evaluation rows in building the model that is scored on them. It usually "
    "makes the score too good.",
    "learner": "A procedure that fits a model to a training set, such as least squares.",
    "learning curve": "The training error or the risk of a learner, plotted against the number of rows.",
    "leave-one-out cross-validation": "LOOCV: cross-validation in which each fold is one row.",
    "model variance": "How much a model's predictions vary from one training set to another.",
    "Monte Carlo standard error": "The number after ±: the uncertainty that comes from simulating a finite "
    "number of replicates. Four times as many replicates halve it.",
    "nested cross-validation": "Cross-validation of a whole procedure, in which tuning is repeated by an "
    "inner cross-validation on the training rows of each outer fold.",
    "noise": "The part of the label that the predictors do not determine, and that no model can predict.",
    "optimism": "The amount by which the training error is below the in-sample error, on average.",
    "overfitting": "Fitting the accidents of one training set, so that a lower training error comes with a "
    "higher true risk.",
    "oversampling": "Adding copies or interpolations of the rows of a rare class, to balance the classes.",
    "power": "The proportion of cases with an effect in which a test detects it.",
    "predictor": "An input column of a dataset, also called a feature.",
    "regret": "The true risk of the chosen model minus that of the best candidate.",
    "regularization": "A penalty on large coefficients, such as the ridge penalty on their sum of squares. "
    "It lowers model variance and raises squared bias.",
    "replicate": "One simulated dataset, with everything that is computed from it. A study averages many.",
    "RMSE": "Root mean squared error: the typical distance between an estimate and the true risk. It "
    "includes both bias and random variation.",
    "screening": "Keeping only the predictors that are most correlated with the label.",
    "selection bias": "The bias of a score that was chosen for being the best of several: the best score "
    "tends to be one whose random error was favorable.",
    "squared bias": "The squared distance between the target function and the mean of the models that a "
    "learner fits to many training sets.",
    "SRM": "Structural risk minimization: choosing the model with the lowest upper bound on its risk, "
    "computed from its training error and its VC dimension, a measure of flexibility.",
    "standard deviation": "The typical distance of a quantity from its own mean. Its square is the variance.",
    "target function": "The true relation between the predictors and the mean label, which a model "
    "approximates.",
    "training error": "A model's mean loss on the rows that it was fitted to.",
    "true risk": "A fitted model's mean loss on new data, also called its out-of-sample or test error. A "
    "simulation can compute it, because the distribution of the data is known.",
    "tuning": "Choosing a setting of a learner, such as a penalty, by comparing estimated risks.",
    "validation set": "Rows that are left out of fitting, and used to score a model or to choose one.",
}
"""The definition of each term."""


def get_definitions(terms: Iterable[str | tuple[str, str]]) -> dict[str, str]:
    """Map each term to its definition. A term is a key of `GLOSSARY`, or a pair (term, definition)."""
    return dict(
        (term, GLOSSARY[validate_choice("glossary term", term, GLOSSARY)]) if isinstance(term, str) else term
        for term in terms
    )
