"""Pretrain an encoder on raw text. The same command resumes."""

from maskwright import command, runtime
from maskwright.text.corpus import Corpus
from pretrain.settings import PretrainSettings


def run(settings: PretrainSettings) -> None:
    corpus = Corpus(settings.corpus)
    eval_corpus = Corpus(settings.eval_corpus, "eval_corpus") if settings.eval_corpus else None
    runtime.start_tensorflow()
    from pretrain.job import pretrain

    print(f"The model is in {pretrain(settings, corpus, eval_corpus)}")


if __name__ == "__main__":
    command.main(PretrainSettings, run, __doc__)
