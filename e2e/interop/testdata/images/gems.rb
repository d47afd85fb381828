# Writes a gem server's files to the folder "served", for the gems named in the
# arguments. Each gem has a library and a program that print its greeting.
require "fileutils"
require "rubygems/package"
require "zlib"

FileUtils.mkdir_p(%w[bin lib served/gems served/quick/Marshal.4.8])
specs = ARGV.map do |name|
  File.write("lib/#{name}.rb", "puts 'hello from #{name}'\n")
  File.write("bin/#{name}", "require '#{name}'\n")
  spec = Gem::Specification.new(name, "1.0.0") do |s|
    s.summary = name
    s.authors = ["Test"]
    s.files = ["lib/#{name}.rb"]
    s.executables = [name]
  end
  Gem::Package.build(spec, true, false, "served/gems/#{spec.file_name}")
  File.binwrite("served/quick/Marshal.4.8/#{spec.spec_name}.rz", Zlib.deflate(Marshal.dump(spec)))
  [name, spec.version, "ruby"]
end
{ "specs" => specs, "latest_specs" => specs, "prerelease_specs" => [] }.each do |index, entries|
  File.binwrite("served/#{index}.4.8.gz", Zlib.gzip(Marshal.dump(entries)))
end
