"""Pages for people: a model's report, an audit's, and the playground. Each is one offline HTML file."""
