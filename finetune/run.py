"""Fine-tune an encoder on labelled text. The same command resumes."""

import dataclasses
import posixpath
from typing import Any

from finetune import earlier_runs, pipeline, results, vertex
from finetune.plan import remembered_flags
from finetune.serving.predictor import Predictor, embedding_spec
from finetune.settings import FinetuneSettings
from finetune.tasks.choosing import is_fine_tuned
from maskwright import storage
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe, say
from maskwright.errors import UserError
from maskwright.hub import Repo
from maskwright.models.definition_files import MODULES
from maskwright.training.run_folder import FIT, RunPaths, find_model, run_of, working_in


def finetune(settings: FinetuneSettings) -> dict[str, Any] | None:
    """Return what metrics.json holds. Workers other than the chief return None."""
    return evaluate_only(settings) if settings.evaluate_only else pipeline.finetune(settings)


def evaluate_only(settings: FinetuneSettings) -> dict[str, Any]:
    """Score a trained model as it is. A run's own results stay, and these go into a folder beside them."""
    paths = vertex.paths(settings.output_dir)
    if storage.exists(paths.flags) or storage.exists(storage.join(paths.root, FIT)):
        repo, paths = find_model("output_dir", settings.output_dir), paths / "evaluation"
    elif settings.init_from:
        repo = find_model("init_from", settings.init_from)
    else:
        raise UserError(f"--evaluate_only finds no run in {settings.output_dir}. Name a classifier with --init_from.")
    say(f"Scoring {repo.location}")
    if not settings.embeds and repo.json("config.json").get("architectures") and not is_fine_tuned(repo):
        if settings.task or not repo.find(MODULES):
            raise UserError(
                f"{repo.flag} is not a classifier. Drop --evaluate_only to make one from it, or give --task=embedding "
                "to score its vectors."
            )
        settings = settings.changed(task="embedding")
    data = dataclasses.replace(earlier_runs.examples_to_score(settings, repo), families=[])  # No fold is trained.
    settings = data.settings
    if not data.held_out:
        return _scores_of_the_folds(settings, repo, paths)
    if settings.embeds:
        spec = embedding_spec(repo).with_prompts(query=settings.query_prompt, document=settings.document_prompt)
        predictor = Predictor.of_vectors(spec, settings.batch_size, settings.seq_length)
    else:
        predictor = Predictor.load(repo, settings.batch_size, **remembered_flags(settings, data))
    with working_in(paths):
        outputs = data.outputs(predictor.forward, dataclasses.replace(predictor.encoder, cache_dir=settings.cache_dir))
        cards = data.scorecards(outputs, None, predictor.decoder.threshold)
        return results.conclude(settings, paths, data, predictor, cards)


def _scores_of_the_folds(settings: FinetuneSettings, repo: Repo, paths: RunPaths) -> dict[str, Any]:
    """A model that has learned every row cannot be scored on them again, so its run's own scores stand."""
    remedy = "To score it on new examples, give a --test_file"
    # The scores of a fit lie beside its model. Those of the step that made the model are flattered by its choosing.
    made_by = run_of(repo)
    roots = (posixpath.dirname(repo.location.rstrip("/")), made_by.root) if made_by else ()
    if not (path := next(filter(storage.exists, (storage.join(root, "metrics.json") for root in roots)), None)):
        raise UserError(f"{repo.flag} was trained on every row of {settings.train_file}. {remedy}.")
    say(f"The model was trained on every row, so its run's own results stand, in {path}. {remedy}.")
    with working_in(paths):
        storage.write(storage.join(paths.root, "metrics.json"), storage.read(path))
    return storage.read_json(path)


def run(settings: FinetuneSettings) -> None:
    if found := finetune(settings):
        print_for_a_pipe(found)


COMMAND = Command(FinetuneSettings, run, __doc__)

if __name__ == "__main__":
    COMMAND.main()
