import json
import re

from benchmarks.compiled_step import StepSettings, write


def test_an_update_is_written_as_stablehlo_without_weights_or_large_constants(files, tmp_path):
    given = {"model": str(files / "modernbert.json"), "tokenizer": str(files / "vocab"), "optimizer": "muon"}
    write(StepSettings(**given, batch_size=2, seq_length=1200, dropout=0.1, output=str(tmp_path / "step.mlir")))
    header, text = (tmp_path / "step.mlir").read_text().split("\n", 1)
    about = json.loads(header.removeprefix("//"))
    assert about["length"] == 1200
    arguments, results = re.search(r"@main\((.*?)\) -> \((.*?)\) \{", text).groups()
    assert arguments.count("tensor<29x16xf32>") == 3  # the embeddings, and Adam's two slots for them
    assert re.findall("tensor<.*?>", arguments)[6:] == re.findall("tensor<.*?>", results)[2:]
    shapes, moments = re.findall(r"<([\dx]+)xf32>", arguments), about["moments"]
    drawn = {(shape, mean == 1, deviation > 0) for shape, (mean, deviation) in zip(shapes, moments, strict=True)}
    assert ("29x16", False, True) in drawn and {shape for shape, is_one, _ in drawn if is_one} == {"16"}
    # A list of a batch's tokens is the largest that is allowed, at 8 digits each.
    assert max(map(len, re.findall(r"dense<(.*?)>", text))) < 8 * 2 * 1200 + 10
