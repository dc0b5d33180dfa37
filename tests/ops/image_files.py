from tests.support.cases import case, i32, strings
from tests.support.image_samples import WEBP, bmp, gif, gif_frame, jpeg, pixels, png, with_frame


def decode(kind, data, **attrs):
    return case(f"Decode{kind}", strings(data), **attrs)


def crop(data, *window, **attrs):
    return case("DecodeAndCropJpeg", strings(data), i32(window), **attrs)


PHOTO, INKS = jpeg(), jpeg(9, 10, "CMYK")
ANIMATION = gif(gif_frame(9, 4, interlaced=True, transparent=2), gif_frame(3, 5, 2, 1, 1, own_palette=True))
CASES = {
    "jpeg_fast_and_smooth": decode("Jpeg", PHOTO),
    "jpeg_accurate": decode("Jpeg", PHOTO, dct_method="INTEGER_ACCURATE"),
    "jpeg_blocky": decode("Jpeg", PHOTO, fancy_upscaling=False),
    "jpeg_full_chroma_progressive": decode("Jpeg", jpeg(9, 9, subsampling=0, progressive=True)),
    "jpeg_halved_across": decode("Jpeg", jpeg(9, 10, subsampling=1)),
    "jpeg_halved_down": decode("Jpeg", with_frame(jpeg(8, 16, subsampling=1), 16, 8, sampling=0x12)),
    "jpeg_too_narrow_to_smooth": decode("Jpeg", jpeg(6, 4)),
    "jpeg_reduced_needs_no_upsampling": decode("Jpeg", PHOTO, ratio=2),
    "jpeg_reduced_halved_across": decode("Jpeg", jpeg(subsampling=1), ratio=4),
    "jpeg_to_gray": decode("Jpeg", PHOTO, channels=1, ratio=2),
    "jpeg_from_gray": decode("Jpeg", jpeg(5, 5, "L"), channels=3),
    "jpeg_stored_as_rgb": decode("Jpeg", jpeg(5, 5, keep_rgb=True, subsampling=0)),
    "jpeg_cmyk": decode("Jpeg", INKS),
    "jpeg_ycck": decode("Jpeg", INKS.replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2")),
    "jpeg_no_alpha": decode("Jpeg", PHOTO, channels=4),
    "jpeg_ratio_three": decode("Jpeg", PHOTO, ratio=3),
    "jpeg_cut": decode("Jpeg", PHOTO[:-99]),
    "jpeg_huge": decode("Jpeg", with_frame(PHOTO, 65000, 65000)),
    "jpeg_op_reads_png": decode("Jpeg", png(2, 8)),
    "jpeg_op_refuses_animation": decode("Jpeg", ANIMATION),
    "jpeg_op_refuses_bmp": decode("Jpeg", bmp(24)),
    "crop_smooths_within_itself": crop(jpeg(20, 40), 3, 16, 7, 10),
    "crop_outside": crop(PHOTO, 3, 16, 7, 10),
    "crop_png": crop(png(2, 8), 0, 0, 1, 1),
    "shape": case("ExtractJpegShape", strings(INKS), output_type="int64"),
    "shape_of_png": case("ExtractJpegShape", strings(png(2, 8))),
    "png_two_bits_interlaced": decode("Png", png(0, 2, interlaced=True)),
    "png_added_alpha_has_the_old_depth": decode("Png", png(0, 4), channels=4),
    "png_palette_with_alpha": decode("Png", png(3, 4, tRNS=b"\x07\x80")),
    "png_transparent_colour": decode("Png", png(2, 8, tRNS=b"\0\1" * 3), channels=4),
    "png_gray_and_alpha": decode("Png", png(4, 16), dtype="uint16"),
    "png_sixteen_bit_colour": decode("Png", png(6, 16, interlaced=True), dtype="uint16"),
    "png_narrowed": decode("Png", png(2, 16), channels=1),
    "png_widened": decode("Png", png(6, 8), channels=1, dtype="uint16"),
    "png_gray_from_srgb": decode("Png", png(2, 8, sRGB=b"\0"), channels=1),
    "png_gray_from_palette_with_gamma": decode("Png", png(3, 4, gAMA=(220000).to_bytes(4)), channels=1),
    "png_gray_with_slight_gamma": decode("Png", png(6, 8, gAMA=(96000).to_bytes(4)), channels=1),
    "png_gray_with_gamma_narrowed": decode("Png", png(2, 16, gAMA=(45455).to_bytes(4)), channels=1),
    "png_gray_of_ten_bits": decode("Png", png(2, 16, sBIT=b"\n\n\n", sRGB=b"\0"), channels=1, dtype="uint16"),
    "png_bad_checksum": decode("Png", png(2, 8).replace(b"IDATx", b"IDATy")),
    "png_huge": decode("Png", png(0, 8, declared=(50000, 50000))),
    "gif_frames_pile_up": decode("Gif", ANIMATION),
    "gif_colour_beyond_palette": decode("Gif", gif(gif_frame(3, 3, colors=9))),
    "gif_op_reads_png": decode("Gif", png(0, 8)),
    "bmp_rows_are_padded": decode("Bmp", bmp(24), channels=4),
    "bmp_top_down": decode("Bmp", bmp(32, height=-2)),
    "bmp_gray": decode("Bmp", bmp(8), channels=3),
    "bmp_cut": decode("Bmp", bmp(24)[:-1]),
    "any_first_frame": decode("Image", ANIMATION, expand_animations=False),
    "any_float": decode("Image", png(2, 16), dtype="float32"),
    "any_widened_by_shifting": decode("Image", bmp(24), dtype="uint16"),
    "any_refuses_other_formats": decode("Image", b"P5 1 1 255 \0"),
    "any_empty": decode("Image", b""),
    "any_two_files": decode("Image", [PHOTO, PHOTO]),
    **{f"webp_{name}": decode("Image", data) for name, data in WEBP.items()},
    "encode_jpeg": case("EncodeJpeg", pixels(9, 9, 3)),
    "encode_jpeg_options": case(
        "EncodeJpeg",
        pixels(9, 9, 3),
        quality=0,
        progressive=True,
        chroma_downsampling=False,
        xmp_metadata="x",
    ),
    "encode_jpeg_gray": case(
        "EncodeJpeg", pixels(9, 9, 1), optimize_size=True, density_unit="cm", x_density=7
    ),
    "encode_jpeg_wrong_format": case("EncodeJpeg", pixels(9, 9, 1), format="rgb"),
    "encode_png_five_channels": case("EncodePng", pixels(2, 2, 5)),
    "encode_png_level_ten": case("EncodePng", pixels(2, 2, 3), compression=10),
}
