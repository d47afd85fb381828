# The registry is named only by the image's Bundler settings.
printf '%s\n' 'source "https://rubygems.org"' 'gem "held"' 'gem "fetched"' >Gemfile
bundle config set --local jobs 1
bundle install
bundle exec ruby -e 'require "held"; require "fetched"'
held
fetched

gem install --no-document --clear-sources --source "$REGISTRY/gems/" tool
tool
