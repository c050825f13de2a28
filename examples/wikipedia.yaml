# Wikipedia in four languages. Remove a `limit` to take all of that language.
store: wikipedia_store
sources:
  wiki-en: {hub: wikimedia/wikipedia, config: 20231101.en, language: en, limit: 100000}
  wiki-de: {hub: wikimedia/wikipedia, config: 20231101.de, language: de, limit: 100000}
  wiki-ja: {hub: wikimedia/wikipedia, config: 20231101.ja, language: ja, limit: 100000}
  wiki-sw: {hub: wikimedia/wikipedia, config: 20231101.sw, language: sw}
validation_fraction: 0.01
