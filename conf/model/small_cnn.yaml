# Four convolutions; quick on a CPU. The default up to 64 pixels.
name: small_cnn
