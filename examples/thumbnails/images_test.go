package main

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color/palette"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
)

// samples gives a file of each kind. At a scale of 1,000 the largest has 3,000 by 2,000 pixels.
func samples(scale int) map[string][]byte {
	var photo, drawing, frame bytes.Buffer
	_ = jpeg.Encode(&photo, grainy(3*scale, 2*scale), nil)
	_ = (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&drawing, grainy(scale, scale))
	_ = gif.Encode(&frame, image.NewPaletted(image.Rect(0, 0, scale, scale), palette.Plan9), nil)
	return map[string][]byte{
		"JPEG": photo.Bytes(), "PNG": drawing.Bytes(), "GIF": frame.Bytes(),
		"progressive JPEG":      progressiveJPEG(2*scale, 2*scale, "\x01\x02\x03"),
		"16-bit interlaced PNG": interlacedPNG(2*scale, scale),
	}
}

func grainy(width, height int) image.Image {
	m, random := image.NewRGBA(image.Rect(0, 0, width, height)), rand.New(rand.NewPCG(1, 2))
	for i := range m.Pix {
		m.Pix[i] = byte(i/4%width/16 + random.IntN(32))
		if i%4 == 3 {
			m.Pix[i] = 255
		}
	}
	return m
}

// The standard library does not write the next two kinds, so these are blank.

// progressiveJPEG has a component for each byte of ids, and one scan, in which each block is a single 0 bit.
func progressiveJPEG(width, height int, ids string) []byte {
	segment := func(marker byte, data []byte) []byte {
		return append([]byte{0xff, marker, 0, byte(len(data) + 2)}, data...)
	}
	frame := []byte{8, byte(height >> 8), byte(height), byte(width >> 8), byte(width), byte(len(ids))}
	scan := []byte{byte(len(ids))}
	for _, id := range []byte(ids) {
		frame, scan = append(frame, id, 0x11, 0), append(scan, id, 0)
	}
	adobe := []byte(nil)
	if len(ids) == 4 {
		adobe = segment(0xee, []byte("Adobe\x00\x64\x00\x00\x00\x00\x00"))
	}
	huffman := append([]byte{0, 1}, make([]byte, 16)...)
	blocks := (width + 7) / 8 * ((height + 7) / 8) * len(ids)
	return slices.Concat([]byte{0xff, 0xd8}, adobe, segment(0xc2, frame), segment(0xc4, huffman),
		segment(0xda, append(scan, 0, 0, 0)), make([]byte, (blocks+7)/8), []byte{0xff, 0xd9})
}

func interlacedPNG(width, height int) []byte {
	var pixels bytes.Buffer
	zipper := zlib.NewWriter(&pixels)
	for _, pass := range [][4]int{{0, 8, 0, 8}, {4, 8, 0, 8}, {0, 4, 4, 8}, {2, 4, 0, 4}, {0, 2, 2, 4}, {1, 2, 0, 2}, {0, 1, 1, 2}} {
		row := make([]byte, 1+8*((width-pass[0]+pass[1]-1)/pass[1]))
		for y := pass[2]; y < height; y += pass[3] {
			_, _ = zipper.Write(row)
		}
	}
	_ = zipper.Close()
	return slices.Concat(pngHeader(width, height), chunk("IDAT", pixels.Bytes()), chunk("IEND", nil))
}

// pngHeader says 16-bit RGBA, interlaced.
func pngHeader(width, height int) []byte {
	size := binary.BigEndian.AppendUint64(nil, uint64(width)<<32|uint64(height))
	return append([]byte("\x89PNG\r\n\x1a\n"), chunk("IHDR", append(size, 16, 6, 0, 0, 1))...)
}

func chunk(name string, data []byte) []byte {
	named := append([]byte(name), data...)
	sized := append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), named...)
	return binary.BigEndian.AppendUint32(sized, crc32.ChecksumIEEE(named))
}
