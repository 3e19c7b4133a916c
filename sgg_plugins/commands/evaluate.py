"""sgg-plugins evaluate"""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from sgg_plugins.backends.vg_files import VisualGenomeFiles
from sgg_plugins.data import layout, statistics
from sgg_plugins.data.predictions import FILE_NAME, read_predictions
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.evaluator import Evaluator, Rules
from sgg_plugins.evaluation.metrics import TrainingFacts, summarise, to_record
from sgg_plugins.files import write_json
from sgg_plugins.reports.scores import print_scores
from sgg_plugins.structures import Prediction, Split


def run(arguments: Namespace) -> None:
    path, root, output = arguments.predictions, arguments.dataset_root, arguments.output
    path = path / FILE_NAME if path.is_dir() else path
    if output and output.resolve() == path.resolve():
        raise UserError(f"--output would overwrite the predictions {path}. Name another file.")
    predictions: Iterable[Prediction]
    if path.suffix in (".pytorch", ".pth", ".pt"):
        split, predictions, facts = _host_results(path, root, arguments.split)
    elif root is None:
        raise UserError("Give the data set's folder with --dataset-root.")
    else:
        split, facts = _truth(root, arguments.split)
        predictions = read_predictions(path, split.vocabulary)

    evaluator = Evaluator(split, Rules(arguments.mode, arguments.protocol, relation_nms=arguments.relation_nms))
    for prediction in predictions:
        evaluator.add(prediction)
    if not evaluator.tally().seen.any():
        raise UserError(f"{path} holds no prediction.")
    result = to_record(evaluator, summarise(evaluator, facts), predictor=None)
    if output:
        write_json(output, result)
    print_scores(result)


def _truth(root: Path, name: str) -> tuple[Split, TrainingFacts]:
    files = VisualGenomeFiles.under(root)
    if files.graphs.exists() and not layout.vocabulary_file(root).exists():
        from sgg_plugins.backends.host import visual_genome

        split, training = (visual_genome.read_split(files, f"VG_{part}", True, False) for part in (name, "train"))
        unseen = visual_genome.zero_shot_triplets(split.vocabulary)
    else:
        split, unseen = layout.read_split(root, name), None
        if not layout.annotation_file(root, "train").exists():
            return split, TrainingFacts()
        training = layout.read_split(root, "train")
    return split, TrainingFacts(statistics.class_triplets(training), unseen, statistics.predicate_counts(training))


def _host_results(path: Path, root: Path | None, name: str) -> tuple[Split, list[Prediction], TrainingFacts]:
    """The file has its own truth. The data set, or else VG150, supplies names and the zero-shot list."""
    from sgg_plugins.backends.host import visual_genome
    from sgg_plugins.backends.host.evaluation import read_eval_results

    if root:
        truth, facts = _truth(root, name)
        return *read_eval_results(path, truth.vocabulary), facts
    vocabulary = visual_genome.vg150_vocabulary()
    return *read_eval_results(path, vocabulary), TrainingFacts(unseen=visual_genome.zero_shot_triplets(vocabulary))
