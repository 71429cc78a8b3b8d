import cv2
import numpy as np
from support.helpers import STORED_FORMAT_2

from surgical_task_ros.features.autoencoder import encode_image
from surgical_task_ros.storage.serialization import load_state_dict

rng = np.random.default_rng(0)
TEXTURE = cv2.GaussianBlur(rng.integers(256, size=(240, 320, 3), dtype=np.uint8), (0, 0), 2)


def test_numba_encoder_matches_pytorch_with_the_shapes_of_table_1():
    from surgical_task_ros.segmentation.zhao.autoencoder_network import Autoencoder, to_tensor

    network, image = Autoencoder(), cv2.resize(TEXTURE, (640, 480))
    code = network.encode(to_tensor([image])).detach().numpy()
    assert (code.shape, network(to_tensor([image])).shape) == ((1, 1, 7, 10), (1, 3, 480, 640))
    np.testing.assert_allclose(
        encode_image(image, network.export_weights()), code.ravel(), atol=1e-5
    )


def test_weights_keep_the_keys_of_stored_segmenters():
    from surgical_task_ros.segmentation.zhao.autoencoder_network import Autoencoder

    stored = load_state_dict(STORED_FORMAT_2 / "tsc-scae" / "segmenter.npz")["autoencoder"]
    exported = Autoencoder.from_weights(stored).export_weights()
    assert list(exported) == list(stored)
    assert all(np.array_equal(exported[key], stored[key]) for key in stored)
