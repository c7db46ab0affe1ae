"""Signal processing primitives: spectra, resampling, mel bands, linear prediction and Viterbi."""
