"""Measures the test accuracy of every recipe. It takes about half an hour, nearly all of it for `accurate`."""

import statistics

from measure import print_result

import traindeck


def run(bench):
    def report_accuracy(title, recipe, count, **options):
        runs = [traindeck.train(recipe, seed=seed, logdir=bench.scratch, **options) for seed in range(count)]
        scores = [trained_run.evaluate("test")["accuracy"] for trained_run in runs]
        details = ", ".join(
            f"{score:.2%} in {trained_run.train_seconds:.1f} s" for score, trained_run in zip(scores, runs, strict=True)
        )
        print_result(title, f"mean {statistics.fmean(scores):.3%} ({details})")

    for recipe, count in {"logistic": 3, "softmax": 1, "mlp": 1, "cnn": 1}.items():
        report_accuracy(recipe, recipe, count)
    if bench.news:
        report_accuracy("text", "text", 5, data=bench.news)
        report_accuracy("tfidf", "tfidf", 1, data=bench.news)
        report_accuracy("tfidf, all twenty groups", "tfidf", 1, data=bench.news, classes="all")
    report_accuracy("accurate", "accurate", 3)
    for recipe in ("quick", "accurate") if bench.fashion else ():
        report_accuracy(f"{recipe}, Fashion-MNIST", recipe, 1, data=bench.fashion)
