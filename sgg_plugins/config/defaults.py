"""Every key that the plugin adds or reads, with its default and meaning."""

from typing import Any

from yacs.config import CfgNode

from sgg_plugins.config.values import assign, flatten

HEAD = "MODEL.ROI_RELATION_HEAD"

# Keys that the host does not have.
PLUGIN_KEYS: dict[str, Any] = {
    "BACKEND": "host",  # or builtin
    "SEED": 0,
    "PLUGINS": (),  # Python files to import first, which register further predictors
    "DATASETS.ROOT": "",  # the data set's folder; empty means its usual place under datasets/
    "DATALOADER.FEATURE_CACHE_MB": 4096,  # builtin backend: memory for the frozen backbone's feature maps
    "INPUT.MIRROR_PROB": -1.0,  # negative: 0.5 for Visual Genome and Open Images, 0 for other data
    "INPUT.OBJECT_DROPOUT": 0.0,  # training with true boxes leaves out up to this share of an image's objects
    "INPUT.BOX_JITTER": 0.0,  # and moves box edges by this share of the box's side (standard deviation)
    "MODEL.BACKBONE.STRIDE": 16,  # which feature map of a timm/... or pixels backbone is pooled
    f"{HEAD}.WORD_VECTORS": "glove",  # or learned; applies to the host's predictors too
    f"{HEAD}.MASK_CHANNELS": 32,  # first convolution of B_ij; the second has twice as many
    # HL-Net
    f"{HEAD}.HLNET.HIDDEN_DIM": 512,
    f"{HEAD}.HLNET.FREQUENCY_BIAS": True,  # Eq. 10; the host's PREDICT_USE_BIAS switches it off too
    f"{HEAD}.HLNET.ART.ENABLED": True,  # off: plain attention, last layer only
    f"{HEAD}.HLNET.ART.NUM_LAYERS": 5,  # U; 0 with all three parts off passes no messages at all
    f"{HEAD}.HLNET.ART.TAU": 0.5,
    f"{HEAD}.HLNET.ART.FFN_DIM": 1024,
    f"{HEAD}.HLNET.RFP.ENABLED": True,
    f"{HEAD}.HLNET.RFP.NUM_STEPS": 4,  # K
    f"{HEAD}.HLNET.RFP.BETA": -0.5,
    f"{HEAD}.HLNET.HMP.ENABLED": True,
    f"{HEAD}.HLNET.HMP.EDGE_DIM": 32,  # width of the edge signs' branch
    f"{HEAD}.HLNET.HMP.EDGE_MIN_IOU": 0.0,  # above 0: signs only where the unshared ends overlap this much
    f"{HEAD}.HLNET.HMP.BALANCE_EDGES": False,  # give both edge-sign labels the same total weight
    # KWGNN
    f"{HEAD}.KWGNN.HIDDEN_DIM": 1024,
    f"{HEAD}.KWGNN.NUM_FILTERS": 3,  # C
    f"{HEAD}.KWGNN.FILTER": "kumaraswamy",  # or gnn, gat, gpr
    f"{HEAD}.KWGNN.GRAPH": "vctree",  # or graph_rcnn, relmn
    f"{HEAD}.KWGNN.TOP_K": 128,  # pairs that graph_rcnn keeps
    f"{HEAD}.KWGNN.FOCAL_ALPHA": 0.1,
    f"{HEAD}.KWGNN.FOCAL_GAMMA": 2.0,
    f"{HEAD}.KWGNN.FREQUENCY_BIAS": False,
    # Additions to both models that neither paper has
    f"{HEAD}.EXTRAS.GEOMETRY": False,  # an MLP on relative box geometry, added to B_ij
    f"{HEAD}.EXTRAS.DROPOUT": 0.0,
    f"{HEAD}.EXTRAS.FOREGROUND_LOSS": 0.0,  # weight of a cross-entropy among the predicates of related pairs
    f"{HEAD}.EXTRAS.LATE_FREQUENCY": 0.0,  # in testing, mix the training counts in up to this share
    # Training
    "SOLVER.OPTIMIZER": "SGD",  # or Adam, AdamW; only SGD's rate is multiplied by the batch size
    "SOLVER.EPOCHS": 0,  # above 0: replaces MAX_ITER
    "SOLVER.STEP_EPOCHS": 5,  # WarmupEpochStepLR multiplies the rate by GAMMA this often
    "SOLVER.DETECTOR_LR_FACTOR": 1.0,  # for the relation head's copies of the detector's fc6 and fc7
    "SOLVER.ACCUMULATE": 1,  # each process takes its share of IMS_PER_BATCH in this many passes
    "SOLVER.KEEP_CHECKPOINTS": 2,  # numbered ones; model_best.pth and model_final.pth always stay
    # Testing
    "TEST.EVALUATOR": "streaming",  # or host
    "TEST.LOGIT_ADJUSTMENT": 0.0,  # divide predicate probabilities by their training frequency to this power
    "TEST.ADJUSTMENT_KNEE": 0.0,  # above 0: predicates well above this share of the triplets are adjusted alike
    "TEST.RELATION.NMS": False,  # the relation NMS of HL-Net's code
}

# The host's keys that the engine reads. These values serve the builtin backend; the host brings its own.
SHARED_KEYS: dict[str, Any] = {
    "DTYPE": "float32",
    "OUTPUT_DIR": "",
    "GLOVE_DIR": "glove",
    "DATASETS.TRAIN": (),
    "DATASETS.VAL": (),
    "DATASETS.TEST": (),
    "DATALOADER.NUM_WORKERS": 0,
    "DATALOADER.ASPECT_RATIO_GROUPING": False,
    "INPUT.MIN_SIZE_TRAIN": (600,),
    "INPUT.MAX_SIZE_TRAIN": 1000,
    "INPUT.MIN_SIZE_TEST": 600,
    "INPUT.MAX_SIZE_TEST": 1000,
    "MODEL.DEVICE": "",
    "MODEL.WEIGHT": "",
    "MODEL.PRETRAINED_DETECTOR_CKPT": "",
    "MODEL.BACKBONE.CONV_BODY": "R-101-FPN",
    "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 1024,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
    f"{HEAD}.PREDICTOR": "HLNetPredictor",
    f"{HEAD}.USE_GT_BOX": True,
    f"{HEAD}.USE_GT_OBJECT_LABEL": True,
    f"{HEAD}.BATCH_SIZE_PER_IMAGE": 1024,
    f"{HEAD}.POSITIVE_FRACTION": 0.25,
    f"{HEAD}.EMBED_DIM": 200,
    f"{HEAD}.CONTEXT_HIDDEN_DIM": 512,
    f"{HEAD}.CONTEXT_POOLING_DIM": 4096,
    f"{HEAD}.POOLING_ALL_LEVELS": True,
    f"{HEAD}.PREDICT_USE_BIAS": True,
    f"{HEAD}.LABEL_SMOOTHING_LOSS": False,
    f"{HEAD}.TRANSFORMER.INNER_DIM": 2048,
    f"{HEAD}.TRANSFORMER.NUM_HEAD": 8,
    "SOLVER.BASE_LR": 0.01,
    "SOLVER.BIAS_LR_FACTOR": 1.0,
    "SOLVER.MOMENTUM": 0.9,
    "SOLVER.WEIGHT_DECAY": 1e-4,
    "SOLVER.WEIGHT_DECAY_BIAS": 0.0,
    "SOLVER.GRAD_NORM_CLIP": 5.0,
    "SOLVER.IMS_PER_BATCH": 16,
    "SOLVER.MAX_ITER": 40000,
    "SOLVER.WARMUP_ITERS": 500,
    "SOLVER.WARMUP_FACTOR": 0.1,
    "SOLVER.WARMUP_METHOD": "linear",
    "SOLVER.GAMMA": 0.1,
    "SOLVER.STEPS": (10000, 16000),
    "SOLVER.SCHEDULE.TYPE": "WarmupReduceLROnPlateau",  # or WarmupMultiStepLR, WarmupEpochStepLR, WarmupCosineLR
    "SOLVER.SCHEDULE.PATIENCE": 2,
    "SOLVER.SCHEDULE.THRESHOLD": 0.001,
    "SOLVER.SCHEDULE.COOLDOWN": 0,
    "SOLVER.SCHEDULE.FACTOR": 0.1,
    "SOLVER.SCHEDULE.MAX_DECAY_STEP": 3,
    "SOLVER.TO_VAL": True,
    "SOLVER.PRE_VAL": False,
    "SOLVER.VAL_PERIOD": 2000,
    "SOLVER.CHECKPOINT_PERIOD": 2000,
    "TEST.IMS_PER_BATCH": 8,
    "TEST.RELATION.IOU_THRESHOLD": 0.5,
}


def add_keys(cfg: CfgNode) -> CfgNode:
    """Give a config, the host's or an empty one, every key above that it lacks."""
    present = flatten(cfg)
    for key, value in (SHARED_KEYS | PLUGIN_KEYS).items():
        if key not in present:
            assign(cfg, key, value)
    return cfg
