gem install --no-document --clear-sources --source "$REGISTRY/gems/" held
bundle config set --local mirror.https://rubygems.org "$REGISTRY/gems/"
