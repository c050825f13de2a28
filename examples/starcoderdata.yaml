# 5% of five languages of StarCoderData. Only the files that the sample needs are downloaded.
# The dataset is gated: accept its terms on its page of the Hub, then run `hf auth login`.
store: starcoderdata_store
sources:
  python: &starcoder
    hub: bigcode/starcoderdata
    data_dir: python
    language: python
    sample_rate: 0.05
    starcoder_header: true  # Moves a first line such as <reponame>R<filename>P<gh_stars>B into `meta`.
  javascript: {<<: *starcoder, data_dir: javascript, language: javascript}
  java: {<<: *starcoder, data_dir: java, language: java}
  cpp: {<<: *starcoder, data_dir: cpp, language: cpp}
  rust: {<<: *starcoder, data_dir: rust, language: rust}
validation_fraction: 0.01
