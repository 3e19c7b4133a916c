"""A shrunken detector, and the demo's shapes as VG150-format files."""

import json
import shutil

import h5py
import numpy as np
import torch

import sgg_plugins
from sgg_plugins.data import demo
from tests import support
from tests.support import HEAD, NARROW, pairs

STOCK = "e2e_relation_X_101_32_8_FPN_1x.yaml"
DETECTOR = pairs(
    {
        "MODEL.BACKBONE.CONV_BODY": "R-50-FPN",
        "MODEL.RESNETS.NUM_GROUPS": 1,
        "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
        "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
        "MODEL.RESNETS.BACKBONE_OUT_CHANNELS": 8,
        "MODEL.RPN.RPN_MID_CHANNEL": 8,
        "MODEL.RPN.FPN_POST_NMS_TOP_N_TRAIN": 10,
        "MODEL.RPN.FPN_POST_NMS_TOP_N_TEST": 20,
        "MODEL.RPN.PRE_NMS_TOP_N_TRAIN": 50,
        "MODEL.RPN.PRE_NMS_TOP_N_TEST": 50,
        "MODEL.ROI_HEADS.SCORE_THRESH": 0.001,
        "MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 12,
        "INPUT.MIN_SIZE_TRAIN": (96,),
        "INPUT.MIN_SIZE_TEST": 96,
        "INPUT.PIXEL_STD": [500.0] * 3,
        "DATALOADER.NUM_WORKERS": 0,
    }
)
# More than the host's union extractor is given at a time.
MANY_PAIRS = pairs(
    {"MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 30, "MODEL.RPN.FPN_POST_NMS_TOP_N_TEST": 100, "MODEL.ROI_HEADS.NMS": 0.9}
)
STEPS = pairs({"SOLVER.MAX_ITER": 2, "SOLVER.IMS_PER_BATCH": 2, "SOLVER.VAL_PERIOD": 2, "SOLVER.PRE_VAL": False})


def write_visual_genome(root, shapes, attributes=False):
    """A subset, with the shapes' training records as training images and their test records as test images."""
    splits = [
        (flag, record) for flag, name in ((0, "train"), (2, "test")) for record in support.read_records(shapes, name)
    ]
    (root / "VG_100K").mkdir(parents=True)
    tables = {name: [] for name in ("boxes_1024", "labels", "relationships", "predicates", "split")}
    tables |= {f"img_to_{end}_{kind}": [] for end in ("first", "last") for kind in ("box", "rel")}
    for number, (flag, record) in enumerate(splits, 1):
        shutil.copy(shapes / "images" / f"{record['img_fn']}.jpg", root / "VG_100K" / f"{number}.jpg")
        first = {"box": len(tables["labels"]), "rel": len(tables["predicates"])}
        for kind, count in (("box", len(record["bbox"])), ("rel", len(record["rel"]))):
            tables[f"img_to_first_{kind}"].append(first[kind] if count else -1)
            tables[f"img_to_last_{kind}"].append(first[kind] + count - 1 if count else -1)
        boxes = np.reshape(record["bbox"], (-1, 4)) * 1024 / demo.SIZE
        tables["boxes_1024"] += np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]).tolist()
        tables["labels"] += [[label + 1] for label in record["det_labels"]]
        tables["relationships"] += [[s + first["box"], o + first["box"]] for s, o, _ in record["rel"]]
        tables["predicates"] += [[p + 1] for _, _, p in record["rel"]]
        tables["split"].append(flag)
    suffix = "-with-attri" if attributes else ""
    with h5py.File(root / f"VG-SGG{suffix}.h5", "w") as file:
        file.update({name: np.array(rows).astype(np.int32) for name, rows in tables.items()})
        if attributes:
            file["attributes"] = np.zeros((len(tables["labels"]), 10), np.int64)
    names = {"label_to_idx": demo.SHAPES, "predicate_to_idx": demo.PREDICATES} | (
        {"attribute_to_idx": ()} if attributes else {}
    )
    (root / f"VG-SGG-dicts{suffix}.json").write_text(
        json.dumps({key: {n: i for i, n in enumerate(v, 1)} for key, v in names.items()})
    )
    images = [{"image_id": number, "width": demo.SIZE, "height": demo.SIZE} for number in range(1, len(splits) + 1)]
    (root / "image_data.json").write_text(json.dumps(images))
    return root


def write_detector(path, classes=6, *options, config="hlnet.yaml"):
    """With random weights, in the format of the host's and PySGG's released files."""
    sgg_plugins.register()
    from maskrcnn_benchmark.modeling.detector import build_detection_model

    settings = [*NARROW, *DETECTOR, "MODEL.RELATION_ON", False, "MODEL.ROI_BOX_HEAD.NUM_CLASSES", classes, *options]
    torch.manual_seed(0)
    weights = build_detection_model(sgg_plugins.load_config(config, settings)).state_dict()
    weights["roi_heads.box.predictor.cls_score.weight"] *= 10
    content = {"model": {f"module.{key}": value for key, value in weights.items()}, "optimizer": {}, "iteration": 50000}
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def arguments(root, output, *options, config="hlnet.yaml"):
    return ["--config-file", config, *settings(root, "OUTPUT_DIR", output, *options)]


def settings(root, *options):
    """For a run of two steps on the files in `root`."""
    files = ["DATASETS.ROOT", root, "MODEL.PRETRAINED_DETECTOR_CKPT", root / "detector.pth", "GLOVE_DIR", root]
    counts = ["MODEL.ROI_BOX_HEAD.NUM_CLASSES", 6, f"{HEAD}.NUM_CLASSES", 6]  # Only the host's own loop needs these.
    return [*NARROW, *DETECTOR, *STEPS, *files, *counts, *options]
