"""Fine-tune an encoder on labelled text. The same command resumes."""

from finetune import pipeline
from finetune.settings import FinetuneSettings
from maskwright.cli import Command
from maskwright.console import print_for_a_pipe


def run(settings: FinetuneSettings) -> None:
    if found := pipeline.finetune(settings):
        print_for_a_pipe(found)


COMMAND = Command(FinetuneSettings, run, __doc__)

if __name__ == "__main__":
    COMMAND.main()
