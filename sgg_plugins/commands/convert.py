"""sgg-plugins convert"""

from argparse import Namespace

from sgg_plugins.data import layout, open_images
from sgg_plugins.errors import some


def run(arguments: Namespace) -> None:
    a = arguments
    done = open_images.convert(a.annotations, a.classes, a.relationships, a.images, a.output, a.split, a.skip_missing)
    print(
        f"Wrote {done.relations:,} relations on {done.images:,} images to {layout.annotation_file(a.output, a.split)}."
    )
    print(f'Dropped {done.attributes:,} "is" rows, which are attributes.')
    if done.missing_images:
        print(f"Skipped {len(done.missing_images):,} images that are not in {a.images}: {some(done.missing_images)}.")
