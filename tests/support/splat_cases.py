"""Splat scenes as a trainer stores them, and a slow renderer that shares no code with the package's."""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from forgebench.jobs import Camera


def random_scene(count, seed, degree=3, log_scale=-2.0):
    random = np.random.default_rng(seed)
    scene = {
        "means": random.uniform(-1, 1, (count, 3)),
        "scales": random.normal(log_scale, 0.7, (count, 3)),
        "quats": random.normal(size=(count, 4)),
        "opacities": random.normal(1, 3, count),
        "coeffs": random.normal(0, 0.6, (count, (degree + 1) ** 2, 3)),
    }
    return {key: value.astype(np.float32) for key, value in scene.items()}


def columns_of(scene):
    """The PLY properties, in Inria's order."""
    rest = scene["coeffs"][:, 1:].transpose(0, 2, 1)
    groups = {
        "f_dc": scene["coeffs"][:, 0],
        "f_rest": rest.reshape(len(rest), 3 * rest.shape[2]),
        "scale": scene["scales"],
        "rot": scene["quats"],
    }
    columns = dict(zip("xyz", scene["means"].T, strict=True)) | {"opacity": scene["opacities"]}
    return columns | {f"{name}_{i}": column for name, group in groups.items() for i, column in enumerate(group.T)}


def write_ply(path, columns, comment="test"):
    header = ["ply", "format binary_little_endian 1.0", f"comment {comment}", f"element vertex {len(columns['x'])}"]
    header += [f"property float {name}" for name in columns] + ["end_header", ""]
    path.write_bytes("\n".join(header).encode() + np.stack(list(columns.values()), 1).astype("<f4").tobytes())
    return path


def camera_at(rotation_vector, distance, size=(37, 45), focal=(40, 44), principal=(20.3, 15.1)):
    """Facing the origin, with an off-centre principal point."""
    c2w = np.eye(4)
    c2w[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    c2w[:3, 3] = -distance * c2w[:3, 2]
    return Camera(*focal, *principal, tuple(map(tuple, c2w.tolist())), size, (0, size[0], 0, size[1]))


def harmonics(direction, count):
    """Real spherical harmonics with the Condon-Shortley phase, from Legendre functions."""
    from scipy.special import factorial, lpmv

    x, y, z = direction / np.linalg.norm(direction)
    azimuth, values = np.arctan2(y, x), []
    for degree in range(round(count**0.5)):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = np.sqrt((2 * degree + 1) / (4 * np.pi) * factorial(degree - m) / factorial(degree + m))
            wave = 1 if m == 0 else np.sqrt(2) * (np.sin if order < 0 else np.cos)(m * azimuth)
            values.append(norm * lpmv(m, degree, z) * wave)
    return np.array(values)


def slow_render(scene, camera, mip=False):
    """The whole frame in float64, a splat at a time. Also, which pixels came too near a threshold to be compared."""
    scene = {key: value.astype(float) for key, value in scene.items()}
    (height, width), c2w = camera.frame, np.array(camera.c2w)
    focal, principal, frame = (
        np.array([camera.fx, camera.fy]),
        np.array([camera.cx, camera.cy]),
        np.array([width, height]),
    )
    samples = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
    image, clear = np.zeros((height, width, 4)), np.ones((height, width))
    stopped, doubtful = np.zeros((2, height, width), bool)
    positions = (scene["means"] - c2w[:3, 3]) @ c2w[:3, :3]
    for i in np.argsort(positions[:, 2], kind="stable"):
        slope, depth = positions[i, :2] / positions[i, 2], positions[i, 2]
        if depth < 0.01:
            continue
        limited = np.clip(slope, (-0.15 * frame - principal) / focal, (1.15 * frame - principal) / focal)
        jacobian = np.column_stack([np.diag(focal), -focal * limited]) / depth
        rotation = Rotation.from_quat(np.roll(scene["quats"][i], -1)).as_matrix()
        spread = jacobian @ c2w[:3, :3].T @ rotation @ np.diag(np.exp(scene["scales"][i]))
        covariance = spread @ spread.T + (0.1 if mip else 0.3) * np.eye(2)
        opacity = 1 / (1 + np.exp(-scene["opacities"][i]))
        if mip:
            opacity *= np.sqrt(np.linalg.det(spread @ spread.T) / np.linalg.det(covariance))
        offset = samples - (focal * slope + principal)
        alpha = np.minimum(0.999, opacity * np.exp(-0.5 * (offset @ np.linalg.inv(covariance) * offset).sum(-1)))
        doubtful |= ~stopped & (abs(alpha * 255 - 1) < 1e-4)
        alpha[alpha < 1 / 255] = 0
        doubtful |= ~stopped & (abs(clear * (1 - alpha) / 1e-4 - 1) < 1e-3)
        stopped |= clear * (1 - alpha) <= 1e-4
        alpha[stopped] = 0
        coefficients = scene["coeffs"][i]
        colour = np.maximum(0, 0.5 + harmonics(scene["means"][i] - c2w[:3, 3], len(coefficients)) @ coefficients)
        image[..., :3] += (alpha * clear)[..., None] * colour
        clear *= 1 - alpha
    image[..., 3] = 1 - clear
    return image, doubtful


def write_scene(folder, splits=(("test", 3), ("val", 2)), size=(24, 32)):
    """A NeRF-style scene photographed from `random_scene(40, 0)`, with junk colour wherever alpha is 0."""
    random = np.random.default_rng(0)
    for split, count in splits:
        (folder / split).mkdir(parents=True)
        frames = []
        for index in range(count):
            camera = camera_at(random.normal(size=3), 5, size, (size[1],) * 2, (size[1] / 2, size[0] / 2))
            image = slow_render(random_scene(40, 0), camera)[0]
            image[..., :3] /= np.maximum(image[..., 3:], 1e-9)
            pixels = np.rint(255 * image.clip(0, 1)).astype(np.uint8)
            pixels[pixels[..., 3] == 0, :3] = (90, 30, 200)
            Image.fromarray(pixels).save(folder / split / f"r_{index}.png")
            matrix = np.array(camera.c2w) * (1, -1, -1, 1)
            frames.append({"file_path": f"./{split}/r_{index}", "transform_matrix": matrix.tolist()})
        text = json.dumps({"camera_angle_x": 2 * np.arctan(0.5), "frames": frames})
        (folder / f"transforms_{split}.json").write_text(text)
    return folder


def trained_scene(noise, seed=1):
    """The photographed splats, somewhat off."""
    random = np.random.default_rng(seed)
    return {key: value + np.float32(random.normal(0, noise, value.shape)) for key, value in random_scene(40, 0).items()}


def photos_and_renders(folder, split, splats):
    """For each frame, the photo's bytes and the slow renderer's premultiplied image."""
    for frame in json.loads((folder / f"transforms_{split}.json").read_text())["frames"]:
        photo = np.asarray(Image.open(folder / f"{frame['file_path']}.png"))
        height, width = photo.shape[:2]
        c2w = np.array(frame["transform_matrix"]) * (1, -1, -1, 1)
        camera = Camera(width, width, width / 2, height / 2, c2w, (height, width), (0, height, 0, width))
        yield photo, slow_render(splats, camera)[0].astype(np.float32)


def preset_pair(preset, photo, render):
    """The prediction and the ground truth, as each tool prepares them."""
    c, a = photo[..., :3].astype(int), photo[..., 3:].astype(int)
    colour, alpha, painted, clear = c / 255, a / 255, render[..., :3], 1 - render[..., 3:]
    rounded, mask = np.floor(255 * painted + 0.5) / 255, a > 127
    colour32, alpha32 = np.float32(c) / 255, np.float32(a) / 255
    return {
        "forge3d": (np.where(mask, painted + clear, 1).clip(0, 1), np.where(mask, colour, 1)),
        "brush": (rounded, (c * a + 127) // 255 / 255),
        "brush_masked": (rounded, colour),
        "legacy_splat": (painted, colour * alpha + 1 - alpha),
        "inria": (rounded.clip(0, 1), np.trunc(255 * (colour * alpha)) / 255),
        "gsplat": (painted.clip(0, 1), colour),
        "nerfbaselines": (
            np.trunc((255 * (painted + clear)).clip(0, 255)) / 255,
            np.trunc(255 * (colour32 * alpha32 + (1 - alpha32))) / 255,
        ),
    }[preset]


def numpy_psnr(x, y):
    return -10 * np.log10(np.mean((np.float64(x) - y) ** 2))
