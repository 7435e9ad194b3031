"""Benchmarks slices, the audit and corrections: detection of injected faults, and run time on large data.

The real data is in the directory that --public names: tables/telco-churn.csv, photos/trashnet.zip,
photos/ants-bees.zip, texts/banking77/ and texts/sst2/. Without it, only the times are measured.
"""

import shutil
import statistics
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from answering import TIMED_CLICK_SCRIPT
from browsing import create_page, launch_chromium, start_dashboard
from measure import PEERS_PYTHON, print_result, run_baseline, run_command, time_call, wait_until_idle
from PIL import Image
from scipy.sparse import coo_array, csgraph

import traindeck
from traindeck.core import cache
from traindeck.datasets.loading import load_dataset
from traindeck.evaluation.embeddings import compute_map
from traindeck.evaluation.slices import collect_slice_features
from traindeck.evaluation.split_evaluation import evaluate_split
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics.slices import find_slices

INJECTED_DUPLICATE_COUNT = 150
FLIPPED_FRACTION = 0.2
REVIEWED_FRACTION = 0.1
"""The fraction of the train split whose labels are reviewed in each round."""


def run(bench):
    """Run the rows that --rows selects from churners, copies, flipped and large."""
    default_rows = "churners,copies,flipped,large" if bench.options.public else "large"
    rows = (bench.options.rows or default_rows).split(",")
    if "churners" in rows:
        measure_churn_slices(bench)
    if "copies" in rows:
        for name in ("trashnet", "ants-bees", "banking77", "sst2"):
            measure_duplicate_detection(bench, name)
    if "flipped" in rows:
        for name in ("trashnet", "banking77"):
            measure_label_correction(bench, name)
    if "large" in rows:
        time_large_split(bench)


def get_public_path(bench, name):
    """Return the path of the dataset `name` in the --public directory."""
    return Path(bench.options.public, name)


def measure_churn_slices(bench):
    """Print how often a known weak slice of telco-churn is found, and how often shuffled errors yield a slice."""
    detections = []
    for seed in range(10):
        trained = traindeck.train(
            data=get_public_path(bench, "tables/telco-churn.csv"), split_seed=seed, logdir=bench.scratch
        )
        rows = trained.slices().query("label == 'Yes' and error_rate >= 0.85")
        detections.append(rows.description.str.contains("Contract is (?:One|Two) year").any())
    print_result(
        "telco-churn, splits in which churners on long contracts are a slice", f"{sum(detections)} of {len(detections)}"
    )
    evaluation, false_positive_count = evaluate_split(RunSnapshot.read(trained.path)), 0
    features, labels = collect_slice_features(evaluation), evaluation.predictions.labels
    for seed in range(300):
        wrong = np.random.default_rng(seed).permutation(evaluation.predictions.is_wrong)
        false_positive_count += any(found_slice.label is None for found_slice in find_slices(features, labels, wrong))
    print_result(
        "telco-churn with its mistakes shuffled, seeds that raise a slice of the whole split",
        f"{false_positive_count} of 300",
    )


def load_examples(bench, name):
    """Return a table with the `label` and either the `text` or the image `path` of each example."""
    if name in ("banking77", "sst2"):
        parts = [pd.read_csv(file) for file in sorted(get_public_path(bench, f"texts/{name}").glob("t*"))]
        table = pd.concat(parts, ignore_index=True).set_axis(["text", "label"], axis=1)
        return table if name == "banking77" else table.sample(3_000, random_state=0, ignore_index=True)
    if not (directory := bench.scratch / name).exists():
        zipfile.ZipFile(get_public_path(bench, f"photos/{name}.zip")).extractall(directory)
    files = sorted(directory.rglob("*.jpg"))
    return pd.DataFrame({"path": list(map(str, files)), "label": [file.parent.name for file in files]})


def train_on_table(bench, table, name, **settings):
    """Save `table` as a CSV file, and return a run of the recipe `pretrained` on it."""
    table.to_csv(source := bench.scratch / f"{name}.csv", index=False)
    return traindeck.train("pretrained", data=source, logdir=bench.scratch / name, **settings)


def get_row_ids(trained, split):
    """Return the source table's row index for each example of `split`."""
    examples = RunSnapshot.read(trained.path).load_dataset().load_split(split)
    return examples.metadata["row_id"].cast("int64").to_numpy()


def write_altered_image(path, index, random):
    """Save a near duplicate of the image at `path`, and return its path.

    Depending on `index`, it is downscaled, recompressed or cropped.
    """
    image, quality = Image.open(path).convert("RGB"), 25 if index % 3 == 1 else 90
    if index % 3 == 0:
        image = image.resize((image.width // 2, image.height // 2))
    elif index % 3 == 2:
        margins = random.uniform(0, 0.08, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]
        image = image.crop(tuple(margins * (image.size * 2)))
    image.save(target := Path(path).with_name(f"copy{index}.jpeg"), quality=quality)
    return str(target)


def replace_random_word(text, vocabulary, random):
    """Return `text` with one word replaced by a random word of `vocabulary`."""
    words = text.split()
    words[random.choice([index for index, word in enumerate(words) if any(map(str.isalnum, word))])] = random.choice(
        vocabulary
    )
    return " ".join(words)


def measure_duplicate_detection(bench, name):
    """Inject near duplicates into the dataset `name`, and compare the audit's recall and time with cleanlab's."""
    table, random = load_examples(bench, name), np.random.default_rng(0)
    sources, count = random.choice(len(table), INJECTED_DUPLICATE_COUNT, replace=False), len(table)
    injected = table.loc[sources].copy()
    if "path" in table:
        injected["path"] = [write_altered_image(path, index, random) for index, path in enumerate(injected.path)]
    else:
        vocabulary = sorted({word for text in table.text for word in text.split() if word.isalpha()})
        injected["text"] = [replace_random_word(text, vocabulary, random) for text in injected.text]
    table = pd.concat([table, injected], ignore_index=True).reset_index(names="row_id")
    trained = train_on_table(bench, table, f"{name}-copies")
    rows = {split: get_row_ids(trained, split) for split in trained.metrics}
    embeddings = np.concatenate([trained.embeddings(split) for split in rows])[
        np.argsort(np.concatenate([*rows.values()]))
    ]
    np.savez(embeddings_path := bench.scratch / "given.npz", embeddings=embeddings, labels=pd.factorize(table.label)[0])
    baseline_groups = {}

    def time_cleanlab():
        reply = run_baseline("cleanlab_datalab.py", embeddings_path, python=PEERS_PYTHON)
        baseline_groups["cleanlab's Datalab"] = reply["sets"]
        return reply["wall"]

    bench.compare_contenders(
        f"{name}, the audit",
        {"Traindeck": lambda: time_uncached_command(trained, "audit"), "cleanlab's Datalab": time_cleanlab},
    )
    issues = trained.audit().query("kind in ('copy', 'leak', 'conflict')")
    traindeck_groups = [
        [rows[example["split"]][example["index"]] for example in examples] for examples in issues.examples
    ]
    for tool, groups in ({"Traindeck": traindeck_groups} | baseline_groups).items():
        pairs = np.array([(members[0], other) for members in groups for other in members], int).reshape(-1, 2)
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(table),) * 2)
        cluster = csgraph.connected_components(graph, directed=False)[1]
        is_detected, cluster_count = cluster[sources] == cluster[count:], int((np.bincount(cluster) > 1).sum())
        other_cluster_count = cluster_count - len(set(cluster[count:][is_detected]))
        print_result(
            f"  {tool}",
            f"finds {is_detected.mean():.1%} of {INJECTED_DUPLICATE_COUNT} planted copies, "
            f"and {other_cluster_count} other clusters",
        )
    if name == "trashnet":
        conflicts = issues.query("kind == 'conflict'").examples
        paths = (
            [table.path[rows[example["split"]][example["index"]]] for example in examples] for examples in conflicts
        )
        print_result("  conflicts", [sorted(Path(path).stem for path in conflict_paths) for conflict_paths in paths])


def measure_label_correction(bench, name):
    """Flip labels of the dataset `name`, and print how much test accuracy two rounds of corrections recover.

    In each round, a simulated perfect reviewer marks the most suspect unmarked labels, and the run is retrained.
    """
    table, random = load_examples(bench, name).reset_index(names="row_id"), np.random.default_rng(0)
    table["split"] = random.choice(["train", "validation", "test"], len(table), p=[0.7, 0.1, 0.2])
    clean, classes = train_on_table(bench, table, f"{name}-clean"), np.unique(table.label)
    flipped_rows = random.choice(
        train := table.index[table.split == "train"], int(FLIPPED_FRACTION * len(train)), replace=False
    )
    corrupted = table.copy()
    shifted = np.searchsorted(classes, table.label[flipped_rows]) + random.integers(1, len(classes), len(flipped_rows))
    corrupted.loc[flipped_rows, "label"] = classes[shifted % len(classes)]
    runs = [train_on_table(bench, corrupted, f"{name}-flipped")]
    logdir, seconds = runs[0].path.parent, []
    for _ in range(2):
        suspects = traindeck.suspects(runs[-1], split="train", top=len(train))
        reviewed = suspects[suspects["mark"].isna()][: int(REVIEWED_FRACTION * len(train))]
        truth = table.label[get_row_ids(runs[-1], "train")[reviewed["index"]]].to_numpy()
        is_correct = truth == reviewed.label
        marks = reviewed.assign(
            verdict=np.where(is_correct, "fine", "wrong"), correction=np.where(is_correct, "", truth)
        )
        marks.to_csv(bench.scratch / "marks.csv", index=False)
        traindeck.marks(bench.scratch / "marks.csv", logdir=logdir)
        source = bench.scratch / f"{name}-flipped.csv"
        seconds.append(
            time_call(run_command, "train", "--data", source, "--set", "corrections=true", "--logdir", logdir)
        )
        runs.append(traindeck.open_run("latest", logdir))
    best, worst, *later = (trained_run.metrics["test"]["accuracy"] for trained_run in (clean, *runs))
    print_result(
        f"{name}, test accuracy",
        f"{best:.2%} clean, {worst:.2%} flipped, {later[0]:.2%} and {later[1]:.2%} after each round: "
        f"{(later[1] - worst) / (best - worst):.0%} won back; a retrain takes {max(seconds):.1f} s",
    )
    print_result("  compare", traindeck.compare(runs[0], runs[-1], split="test")["verdict"])


def clear_analysis_cache(trained):
    shutil.rmtree(cache.ANALYSES.get_path(RunSnapshot.read(trained.path).record.created), ignore_errors=True)


def time_uncached_command(trained, command):
    """Delete the run's cached analyses, and return the seconds that the CLI `command` then takes."""
    clear_analysis_cache(trained)
    return time_call(run_command, command, trained.path, "--json")


def generate_large_inputs(count, random):
    """Return `count` synthetic inputs of each modality, keyed by run name."""
    words = np.array([f"word{index}" for index in range(20_000)])
    digits = load_dataset("mnist").load_split("train").inputs.array[np.arange(count) % 55_000]
    digits[55_000:] = digits[55_000:, :, ::-1]
    rows = {f"number{index}": random.normal(size=count) for index in range(12)}
    rows |= {f"kind{index}": random.choice(words[: 3 + 4 * index], count) for index in range(8)}
    texts = [" ".join(tokens) for tokens in words[random.zipf(1.2, (count, 25)) % len(words)]]
    return {"rows": pd.DataFrame(rows), "texts": texts, "pictures": digits}


def time_large_split(bench, count=100_000):
    """Time slices, the audit and the map on a split of `count` examples with 128-dimensional embeddings.

    The embeddings form 50 clusters, of which two have a high error rate.
    """
    random, logdir = np.random.default_rng(0), bench.scratch / "large"
    cluster_indices = random.integers(0, 50, count)
    labels, embeddings = (
        cluster_indices % 10,
        random.normal(size=(50, 128))[cluster_indices] + random.normal(size=(count, 128)),
    )
    predicted = (labels + (random.random(count) < np.where(np.isin(cluster_indices, (7, 22)), 0.5, 0.08))) % 10
    probabilities = 0.5 * np.eye(10)[predicted] + 0.5 * random.dirichlet(np.ones(10), count)
    for name, inputs in generate_large_inputs(count, random).items():
        with traindeck.start_run(name, logdir=logdir) as live:
            live.log_predictions("test", inputs, labels, probabilities, embeddings=embeddings)
        tracked = traindeck.open_run(name, logdir)
        for command in ("slices", "audit"):
            first = {"the first time": lambda command=command, tracked=tracked: time_uncached_command(tracked, command)}
            again = {
                "again": lambda command=command, tracked=tracked: time_call(
                    run_command, command, tracked.path, "--json"
                )
            }
            bench.compare_contenders(f"{count:,} {name}, {command}", first | again)
    print_result(
        f"{count:,} images, the map",
        f"{time_call(compute_map, evaluate_split(RunSnapshot.read(tracked.path))):.1f} s",
    )
    _time_clicks(bench, logdir)


def _time_clicks(bench, logdir):
    """Time clicks on the Slices, Map, Decisions and Audit views."""
    switch, selected_slice = "[data-testid=stButtonGroup] button", ".td-chosen[data-pick='slice:{}']"
    clicks_by_path = {
        "mistakes?view=slices": [
            ([f"[data-pick='slice:{index}']", ""], [selected_slice.format(index), ""]) for index in (1, 0)
        ],
        "mistakes?view=map": [([switch, "Error"], [".td-legend", "wrong"]), ([switch, "Label"], [".td-legend", "9"])],
        "mistakes": [([switch, "Decisions"], [".td-figures", ""]), ([switch, "Slices"], [".td-slices", ""])],
        "data?view=audit": [
            ([".td-tile", ""], [".td-answer", ""]),
            (["[aria-label=Close]", ""], ["body:not(:has(.td-answer))", ""]),
        ],
    }
    with launch_chromium() as browser, start_dashboard(logdir) as (link, server), create_page(browser) as page:
        for path, clicks in clicks_by_path.items():
            page.goto(link + path)
            page.locator(".td-tile, .td-notice:has-text('No copies')").first.wait_for()
            wait_until_idle(server.pid)
            if page.locator(clicks[0][0][0]).count():
                times = [page.evaluate(TIMED_CLICK_SCRIPT, click) for _ in range(bench.rounds + 1) for click in clicks][
                    2:
                ]
                print_result(f"  a click on {path}", f"{statistics.median(times):.0f} ms")
