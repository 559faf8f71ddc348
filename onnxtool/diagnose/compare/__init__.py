"""Running a model beside a reference, and finding where their numbers part."""
