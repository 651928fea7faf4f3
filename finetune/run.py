"""Fine-tune an encoder on labelled text. The same command resumes."""

import json

from finetune import examples
from finetune.settings import FinetuneSettings
from maskwright import command, runtime


def run(settings: FinetuneSettings) -> None:
    data = examples.load(settings)
    runtime.start_tensorflow()
    from finetune.job import finetune

    print(json.dumps(finetune(settings, data)))


if __name__ == "__main__":
    command.main(FinetuneSettings, run, __doc__)
