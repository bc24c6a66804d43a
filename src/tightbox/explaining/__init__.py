"""Why a box is where it is: SABL's buckets and BVR's keys. Only `probe` needs torch, and only when it is used."""

from tightbox.explaining.explanation import Explanation, check_picture_path, explain_image
from tightbox.explaining.study import BucketWatch

__all__ = ["BucketWatch", "Explanation", "check_picture_path", "explain_image"]
